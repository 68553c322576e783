"""What differs between outside programs: one profile for each vendor, and one for any other."""
