"""What the screen can be given to show: live sources, the demo, or a recording."""
