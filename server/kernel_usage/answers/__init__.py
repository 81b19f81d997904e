"""What all answers are made of, and the formats that they are printed and saved in."""
