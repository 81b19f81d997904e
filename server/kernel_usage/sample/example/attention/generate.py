"""Lists or writes one source for each attention kernel: generate.py list|write FOLDER."""

import sys
from pathlib import Path

HEAD_DIMS = (32, 64, 128)
MIN_WAVES = 2
SOURCE = """#include "mini_tile/attention.hpp"

namespace mini_tile {{
using Kernel = AttentionKernel<sequence<32, {head_dim}>, AttentionTraits<{dropout}>>;
template <>
void attention<{head_dim}, {dropout}>(Arguments a) {{ launch(kentry<256, {waves}, Kernel>, a); }}
}}
"""

action, folder = sys.argv[1:]
sources = {
    Path(folder, f"attention_d{head_dim}{suffix}.cpp"): SOURCE.format(
        head_dim=head_dim, dropout=dropout, waves=MIN_WAVES
    )
    for head_dim in HEAD_DIMS
    for suffix, dropout in (("", "false"), ("_dropout", "true"))
}
if action == "list":
    print(*sources, sep=";", end="")
else:
    for path, text in sources.items():
        path.write_text(text)
