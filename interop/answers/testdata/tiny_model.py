"""Writes a llama model of random weights, which says made-up words and never ends by itself."""

import itertools
import sys

import gguf
import numpy as np

WIDTH, HEADS = 64, 2

special = ["<unk>", "<s>", "</s>"]
raw_bytes = [f"<0x{byte:02X}>" for byte in range(256)]
words = ["▁" + "".join(letters) for letters in itertools.product("bdfklmnrst", "aeiou")]
tokens = special + raw_bytes + words
kinds = gguf.TokenType

model = gguf.GGUFWriter(sys.argv[1], "llama")
model.add_context_length(32768)
model.add_embedding_length(WIDTH)
model.add_feed_forward_length(WIDTH)
model.add_block_count(1)
model.add_head_count(HEADS)
model.add_head_count_kv(HEADS)
model.add_layer_norm_rms_eps(1e-5)
model.add_file_type(gguf.LlamaFileType.ALL_F32)
model.add_tokenizer_model("llama")
model.add_token_list(tokens)
model.add_token_scores([0.0] * len(tokens))
model.add_token_types([kinds.UNKNOWN, kinds.CONTROL, kinds.CONTROL] + [kinds.BYTE] * 256 + [kinds.NORMAL] * len(words))

random = np.random.default_rng(0)


def weights(rows: int) -> np.ndarray:
    return random.normal(0, 0.05, (rows, WIDTH)).astype(np.float32)


# Every other token scores zero, and so is never among the likeliest few.
output = weights(len(tokens))
output[: -len(words)] = 0
model.add_tensor("output.weight", output)
model.add_tensor("token_embd.weight", weights(len(tokens)))
for name in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"]:
    model.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
for name in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]:
    model.add_tensor(f"blk.0.{name}.weight", weights(WIDTH))

model.write_header_to_file()
model.write_kv_data_to_file()
model.write_tensors_to_file()
model.close()
