"""Times any library with rwkv.cpp's C interface as `weft bench` times weft, and prints tokens a second as JSON.

python bench/time_rwkv_library.py LIBRARY MODEL THREADS PROMPT DECODE CHUNK
"""

import ctypes
import json
import random
import sys
import time


def main() -> None:
    library = ctypes.CDLL(sys.argv[1])
    threads, prompt, decode, chunk = (int(word) for word in sys.argv[3:])
    library.rwkv_init_from_file.restype = ctypes.c_void_p
    library.rwkv_eval.restype = library.rwkv_eval_sequence_in_chunks.restype = ctypes.c_bool
    context = ctypes.c_void_p(library.rwkv_init_from_file(sys.argv[2].encode(), threads, 0))
    if not context:
        sys.exit(f"{sys.argv[2]}: the library cannot open it")
    vocab = library.rwkv_get_logits_len(context)
    state = (ctypes.c_float * library.rwkv_get_state_len(context))()
    logits = (ctypes.c_float * vocab)()
    tokens = (ctypes.c_uint32 * max(prompt, decode))(*random.Random(1).choices(range(vocab), k=max(prompt, decode)))

    def time_prompt(count: int) -> float:
        start = time.perf_counter()
        sizes = ctypes.c_size_t(count), ctypes.c_size_t(chunk)
        if not library.rwkv_eval_sequence_in_chunks(context, tokens, *sizes, None, state, logits):
            sys.exit("the prompt failed")
        return count / (time.perf_counter() - start)

    def time_decode(count: int) -> float:
        start = time.perf_counter()
        if not all(library.rwkv_eval(context, token, state, state, logits) for token in tokens[:count]):
            sys.exit("decoding failed")
        return count / (time.perf_counter() - start)

    time_decode(1)  # the warm-ups also build its graphs
    time_prompt(min(prompt, chunk))
    print(json.dumps({"prompt": time_prompt(prompt), "decode": time_decode(decode)}))


if __name__ == "__main__":
    main()
