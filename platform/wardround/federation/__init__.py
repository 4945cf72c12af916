"""The server, the sites, their messages, and the engines that carry them."""
