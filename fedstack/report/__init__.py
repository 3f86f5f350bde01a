"""What the lead is shown."""
