"""What every layer needs: errors, argument checks, logging, and small records."""
