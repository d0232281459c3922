"""What an adapter needs in order to make another library's agent a durable step."""
