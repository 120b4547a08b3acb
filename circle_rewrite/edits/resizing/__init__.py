"""Following an input's new size into the constants and options that state the former one."""
