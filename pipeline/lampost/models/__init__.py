"""What can be swept: parameters, their domains, methods and outputs."""
