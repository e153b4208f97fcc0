"""What the reports of the kernel models share."""
