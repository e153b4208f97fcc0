"""From a config to a validated study and its lazy grid."""
