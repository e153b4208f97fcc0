"""What `kernel_ridge`, `kernel_descent` and `kernel_spectrum` share."""
