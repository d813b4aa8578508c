"""One typed function per command, with the command's options as keywords.

`raydent` exports them lazily. Each module imports only what its own command needs.
"""
