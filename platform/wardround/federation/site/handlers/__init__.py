"""A site's answers to the server's messages."""
