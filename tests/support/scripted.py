"""A model that gives set replies, and keeps what it was told."""


def scripted(*replies):
    def model(messages):
        model.prompts.append(messages)
        if isinstance(reply := replies[len(model.prompts) - 1], Exception):
            raise reply
        return reply

    model.prompts = []
    return model


def told(model, call=-1):
    """All the text of one call's messages."""
    return "\n".join(message["content"] for message in model.prompts[call])
