"""Small, randomly weighted members of many families, as examples that `zoo.export` takes."""

import timm
import torch
import torchvision
import transformers
import zoo
from published import example
from torch import nn


def classifier(name, size=224):
    return torchvision.models.get_model(name), {"image": torch.randn(1, 3, size, size)}


def from_timm(name, size=224):
    return timm.create_model(name), {"image": torch.randn(2, 3, size, size)}


class Pick(nn.Module):
    """Takes the tensors out of what a torchvision model returns."""

    def __init__(self, model, *keys):
        super().__init__()
        self.model, self.output_names = model, keys

    def forward(self, image):
        result = self.model(image)
        result = result[0] if isinstance(result, list) else result
        return tuple(result[key] for key in self.output_names)


def segmenter(name):
    model = torchvision.models.get_model(name, weights_backbone=None)
    return Pick(model, "out"), {"image": torch.randn(2, 3, 96, 128)}


def detector(name, *extras, **options):
    model = torchvision.models.get_model(name, weights_backbone=None, num_classes=4, **options)
    return Pick(model, "boxes", "scores", "labels", *extras), {"image": torch.rand(1, 3, 160, 192)}


def video():
    return torchvision.models.get_model("r2plus1d_18"), {"clip": torch.randn(1, 3, 4, 56, 56)}


SMALL = {
    "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4,
    "vocab_size": 300, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2,
}  # fmt: skip


def build(kind, **config):
    return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **config))


def encoder(kind, **config):
    return example(build(kind, **SMALL | config), zoo.tokens(300, 2, 24))


def decoder(kind, **config):
    model = build(kind, **SMALL | {"num_key_value_heads": 2} | config)
    return example(model, zoo.tokens(300, 2, 24), use_cache=False)


def translator(kind, **config):
    inputs = zoo.tokens(300, 2, 24) | {"decoder_input_ids": torch.randint(1, 300, (2, 24))}
    return example(build(kind, vocab_size=300, **config), inputs, use_cache=False)


def listener(kind):
    model = build(kind, **SMALL, conv_dim=[32] * 7, num_conv_pos_embeddings=16)
    return example(model, {"input_values": torch.randn(2, 4000)})


def viewer(kind, size=224, **config):
    return example(build(kind, **config), {"pixel_values": torch.randn(2, 3, size, size)})


MODELS = {
    **{
        name: zoo.seeded(classifier, name)
        for name in ("convnext_tiny", "densenet121", "efficientnet_b0", "googlenet", "maxvit_t",
                     "shufflenet_v2_x0_5", "swin_v2_t")
    },
    **{
        name: zoo.seeded(from_timm, name)
        for name in ("edgenext_xx_small", "ghostnet_050", "eva02_tiny_patch14_224", "levit_128s",
                     "mobilevit_xxs", "poolformer_s12", "resnest14d", "tf_efficientnet_lite0",
                     "volo_d1_224", "xcit_nano_12_p16_224")
    },
    "deeplabv3": zoo.seeded(segmenter, "deeplabv3_mobilenet_v3_large"),
    "faster_rcnn": zoo.seeded(detector, "fasterrcnn_mobilenet_v3_large_320_fpn"),
    "mask_rcnn": zoo.seeded(detector, "maskrcnn_resnet50_fpn", "masks", min_size=160, max_size=192,
                            box_detections_per_img=8, rpn_post_nms_top_n_test=50),
    "r2plus1d": zoo.seeded(video),
    **{kind: zoo.seeded(encoder, kind) for kind in ("albert", "mpnet", "roberta", "modernbert")},
    "deberta": zoo.seeded(encoder, "deberta-v2", relative_attention=True, position_buckets=8,
                          pos_att_type=["p2c", "c2p"]),
    **{kind: zoo.seeded(decoder, kind) for kind in ("llama", "phi", "bloom", "gpt_neox")},
    "gemma2": zoo.seeded(decoder, "gemma2", head_dim=16, sliding_window=8),
    "mamba": zoo.seeded(decoder, "mamba"),
    "t5": zoo.seeded(translator, "t5", d_model=64, d_ff=96, d_kv=16, num_layers=2, num_heads=4),
    "bart": zoo.seeded(translator, "bart", d_model=64, encoder_layers=2, decoder_layers=2),
    **{kind: zoo.seeded(listener, kind) for kind in ("wav2vec2", "wavlm")},
    "dinov2": zoo.seeded(viewer, "dinov2", 98, hidden_size=96, num_hidden_layers=2),
    "segformer": zoo.seeded(viewer, "segformer", 128),
}  # fmt: skip
