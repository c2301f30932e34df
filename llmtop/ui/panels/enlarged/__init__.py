"""What a panel adds when it fills the screen. None of it is worked out for the dashboard."""
