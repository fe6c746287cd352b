"""Tables of single instructions, with answers in exact arithmetic from the PTX manual."""
