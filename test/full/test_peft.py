"""Low-rank adapters on exported transformers, against Hugging Face's PEFT."""

import copy

import numpy as np
import peft
import pytest
import torch
import transformers
from models import assert_close

import dropforge

SIZES = {"vocab_size": 96, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
NO_DROPOUT = dict.fromkeys(["hidden_dropout_prob", "attention_probs_dropout_prob"], 0.0)
GPT2 = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
# The class, its configuration, the adapted modules, and the module that is trained whole.
FAMILIES = {
    "bert": (
        transformers.BertForSequenceClassification,
        transformers.BertConfig(**SIZES, **NO_DROPOUT, intermediate_size=48, num_labels=5),
        ["query", "value"],
        "classifier",
    ),
    "llama": (
        transformers.LlamaForCausalLM,
        transformers.LlamaConfig(**SIZES, intermediate_size=48, num_key_value_heads=2),
        ["q_proj", "v_proj"],
        None,
    ),
    "gpt2": (
        transformers.GPT2LMHeadModel,
        transformers.GPT2Config(**SIZES, **GPT2),
        ["c_attn"],
        None,
    ),
}


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids):
        mask = torch.ones_like(input_ids)
        return self.model(input_ids=input_ids, attention_mask=mask, use_cache=False).logits


def make_model(family):
    kind, config, *_ = FAMILIES[family]
    torch.manual_seed(0)
    model = kind(config).eval()
    with torch.no_grad():  # The exporters merge equal tensors, such as a new model's biases.
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_training_follows_peft_and_peft_loads_the_result(family, dynamo, tmp_path):
    *_, targets, head = FAMILIES[family]
    model, ids = make_model(family), torch.randint(96, (21, 4, 12))
    torch.onnx.export(
        Logits(model).eval(), (ids[0],), tmp_path / "m.onnx", input_names=["ids"], dynamo=dynamo
    )
    module = dropforge.compile(
        tmp_path / "m.onnx",
        mode="training",
        loss="cross-entropy",
        lora=[f"*.{target}" for target in targets],
        train=head and f"*.{head}.*",
    )
    trainer = dropforge.Trainer(module, lr=3e-3)

    config = peft.LoraConfig(
        r=8, lora_alpha=16, target_modules=targets, modules_to_save=head and [head]
    )
    reference = peft.get_peft_model(copy.deepcopy(model), config)
    trainer.set_parameters(
        {
            name.removeprefix("base_model.").removesuffix(".default.weight"): value.detach().numpy()
            for name, value in reference.named_parameters()
            if ".lora_" in name
        }
    )
    optimizer = torch.optim.AdamW([x for x in reference.parameters() if x.requires_grad], lr=3e-3)
    for batch in ids[:20]:
        labels = batch[:, 0] % 5 if head else batch.roll(1, 1)
        logits = reference(input_ids=batch).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        found = trainer.step({"ids": batch.numpy(), "labels": labels.numpy()})
        assert found == pytest.approx(loss.item(), abs=1e-4)

    trainer.save_adapter(tmp_path / "adapter")
    (expected,) = trainer.evaluate({"ids": ids[20].numpy()})
    with torch.no_grad():
        assert np.abs(model(ids[20]).logits.numpy() - expected).max() > 0.05
        loaded = peft.PeftModel.from_pretrained(model, tmp_path / "adapter")
        assert_close([loaded(input_ids=ids[20]).logits.numpy()], [expected], 1e-4)
