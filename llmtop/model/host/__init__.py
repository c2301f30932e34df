"""What the machine did to a server while it worked, in seconds."""
