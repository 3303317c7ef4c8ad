"""What each training mode optimises."""
