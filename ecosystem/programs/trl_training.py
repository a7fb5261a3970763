"""Post-trains a language model with TRL's trainers."""

import trl
from cases import run
from datasets import Dataset
from language import make_model, make_tokenizer, texts, train, training_options
from peft import LoraConfig
from transformers import AutoModelForSequenceClassification

ROWS = 16
make_model().save_pretrained("base")
make_model(head=AutoModelForSequenceClassification, num_labels=1).save_pretrained("judge")
for folder in ("base", "judge"):
    make_tokenizer().save_pretrained(folder)


def dataset(*columns):
    return Dataset.from_dict({name: [f" {text}" for text in texts(ROWS)] for name in columns})


def sft():
    chats = [
        [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        for question, answer in zip(texts(ROWS), texts(ROWS), strict=True)
    ]
    data = Dataset.from_dict({"messages": chats})
    options = trl.SFTConfig(**training_options("sft"))
    trainer = trl.SFTTrainer("base", options, train_dataset=data, eval_dataset=data)
    train(trainer)
    assert 0 <= trainer.evaluate()["eval_mean_token_accuracy"] <= 1


def sft_with_packing_and_lora():
    options = trl.SFTConfig(packing=True, max_length=64, **training_options("packed"))
    data = dataset("prompt", "completion")
    train(trl.SFTTrainer("base", options, train_dataset=data, peft_config=LoraConfig()))


def sft_with_offloaded_activations():
    options = trl.SFTConfig(activation_offloading=True, **training_options("offloaded"))
    train(trl.SFTTrainer("base", options, train_dataset=dataset("text")))


def dpo():
    data = dataset("prompt", "chosen", "rejected")
    trainer = trl.DPOTrainer(
        "base", args=trl.DPOConfig(**training_options("dpo")), train_dataset=data
    )
    train(trainer)
    assert 0 <= trainer.state.log_history[0]["rewards/accuracies"] <= 1


def dpo_with_lora_and_stored_references():
    data = dataset("prompt", "chosen", "rejected")
    options = trl.DPOConfig(precompute_ref_log_probs=True, **training_options("dpo-lora"))
    train(trl.DPOTrainer("base", args=options, train_dataset=data, peft_config=LoraConfig()))


def reward_model():
    options = trl.RewardConfig(**training_options("reward"))
    train(trl.RewardTrainer("judge", options, train_dataset=dataset("chosen", "rejected")))


def online(trainer_class, config_class, *judges):
    seen = []

    def brevity(completions, **_):
        seen.extend(completions)
        return [-float(len(each)) for each in completions]

    sampling = {"num_generations": 2, "max_completion_length": 8, "beta": 0.04}
    options = config_class(**sampling, **training_options("online"))
    train(trainer_class("base", [brevity, *judges], options, train_dataset=dataset("prompt")))
    assert len(seen) == options.max_steps * options.per_device_train_batch_size
    assert len(set(seen)) > 1


def grpo():
    online(trl.GRPOTrainer, trl.GRPOConfig)


def grpo_with_a_reward_model():
    online(trl.GRPOTrainer, trl.GRPOConfig, "judge")


def rloo():
    online(trl.RLOOTrainer, trl.RLOOConfig)


run(
    sft,
    sft_with_packing_and_lora,
    sft_with_offloaded_activations,
    dpo,
    dpo_with_lora_and_stored_references,
    reward_model,
    grpo,
    grpo_with_a_reward_model,
    rloo,
)
