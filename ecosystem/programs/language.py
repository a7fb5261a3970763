"""A tokenizer, texts and language models that need no download."""

import random

from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

WORDS = [f"w{number}" for number in range(2044)]
SPECIAL = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
VOCABULARY = len(SPECIAL) + len(WORDS)
TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SIZES = {
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
_random = random.Random(0)


def make_tokenizer(**options):
    numbers = {word: number for number, word in enumerate([*SPECIAL.values(), *WORDS])}
    words = Tokenizer(models.WordLevel(numbers, unk_token="<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, **SPECIAL, **options)
    tokenizer.chat_template = (
        "{% for each in messages %}<s> {{ each.content }} </s> {% endfor %}"
        "{% if add_generation_prompt %}<s> {% endif %}"
    )
    return tokenizer


def texts(count, shortest=8, longest=24):
    lengths = [_random.randint(shortest, longest) for _ in range(count)]
    return [" ".join(_random.choices(WORDS, k=length)) for length in lengths]


def make_model(family="llama", head=AutoModelForCausalLM, **options):
    options = TOKENS | SIZES | {"num_key_value_heads": 2} | options
    return head.from_config(AutoConfig.for_model(family, **options))


def training_options(folder, **options):
    """The arguments of a Trainer that takes three steps."""
    usual = {"max_steps": 3, "per_device_train_batch_size": 4, "logging_steps": 1}
    return {"output_dir": folder, "report_to": "none", "disable_tqdm": True} | usual | options


def train(trainer, **options):
    result = trainer.train(**options)
    assert result.global_step == trainer.args.max_steps
    trained = [each for each in trainer.model.parameters() if each.requires_grad]
    assert trained
    assert all(each.is_cuda for each in trained)
    assert trainer.optimizer.state
