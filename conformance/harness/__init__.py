"""What cases are written in. All of it reaches a device only through calls, which it records."""
