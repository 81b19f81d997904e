"""Runs a kernel from the compiler's listing, with a wave's 64 lanes as one row of a numpy array.

    v_add_u32 v1, s4, v0       is       v[1, waves] = s[waves, 4:5] + v[0, waves]

All waves that are at the same instruction run it together, so Python's own cost is paid once for
hundreds of them. Start reading at `device.py`, which takes a launch. `batch.py` runs its waves,
`opcodes/` says what each instruction does, and `observers/` find the faults.

It knows what instructions compute, and not how long they take. Whatever it does not know raises
`Unsupported`; it never guesses.
"""
