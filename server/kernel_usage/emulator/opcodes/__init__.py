"""What each instruction of gfx90a, gfx942 and gfx950 does, after AMD's CDNA 2, 3 and 4 ISA guides.

`scalar.py` and `vector.py` are tables to read beside the guides. To add an opcode, add a row there;
`rules.py` explains the rows. The other modules are for instructions that are no function of their
operands lane by lane.
"""
