"""Runs llama.cpp's converter in this process, which has imported PyTorch already. It needs `llama_cpp_source`."""

import gguf
import torch


def their_gguf(folder, output, file_type="ALL_F32", own_vocabulary=False, **options):
    """What convert_hf_to_gguf.py makes of a folder. By default with no vocabulary: it knows only real ones."""
    import conversion

    with torch.inference_mode():
        settings = conversion.ModelBase.load_hparams(folder, False)
        architecture = conversion.get_model_architecture(settings, conversion.ModelType.TEXT)
        converter = conversion.get_model_class(architecture)(folder, gguf.LlamaFileType[file_type], output, **options)
        if not own_vocabulary:
            converter.set_vocab = converter._set_vocab_none
        converter.write()
    return output
