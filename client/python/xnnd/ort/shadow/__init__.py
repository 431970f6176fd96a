"""A folder for the module search path, by which a program's child processes get the stand-in too."""
