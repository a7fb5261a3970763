"""Trains text, vision and speech models with transformers' Trainer."""

import torch
import transformers as hf
from cases import run
from language import SIZES, TOKENS, make_model, make_tokenizer, texts, train, training_options

tokenizer = make_tokenizer()
sentences = [tokenizer(text) for text in texts(32)]
next_tokens = hf.DataCollatorForLanguageModeling(tokenizer, mlm=False)


def make_trainer(model, folder, data=sentences, collator=next_tokens, metrics=None, **options):
    return hf.Trainer(
        model,
        hf.TrainingArguments(**training_options(folder, **options)),
        data_collator=collator,
        train_dataset=data,
        eval_dataset=data[:8],
        compute_metrics=metrics,
    )


def bfloat16_with_checkpoints():
    options = {"bf16": True, "activation_checkpointing": True, "gradient_accumulation_steps": 2}
    train(make_trainer(make_model(), "llama", save_steps=2, **options))
    resumed = make_trainer(make_model(), "llama", max_steps=5, **options)
    train(resumed, resume_from_checkpoint="llama/checkpoint-2")
    assert all(state["step"] == 5 for state in resumed.optimizer.state.values())
    resumed.save_model("llama/final")
    loaded = hf.AutoModelForCausalLM.from_pretrained("llama/final", device_map="auto")
    assert loaded.device.type == "cuda"


def float16_classifier_keeps_its_best():
    def accuracy(seen):
        assert seen.predictions.shape == (8, 3)
        return {"accuracy": (seen.predictions.argmax(-1) == seen.label_ids).mean()}

    data = [{**each, "label": number % 3} for number, each in enumerate(sentences)]
    trainer = make_trainer(
        make_model("bert", hf.AutoModelForSequenceClassification, num_labels=3),
        "bert",
        data,
        hf.DataCollatorWithPadding(tokenizer),
        accuracy,
        fp16=True,
        eval_strategy="steps",
        eval_steps=1,
        save_steps=1,
        save_total_limit=1,
        load_best_model_at_end=True,
        dataloader_num_workers=1,
    )
    train(trainer)
    assert trainer.state.best_model_checkpoint
    assert trainer.predict(data[:8]).label_ids.tolist() == [each["label"] for each in data[:8]]


def encoder_decoder():
    sizes = {"d_model": 256, "d_ff": 512, "num_layers": 2, "num_heads": 4}
    model = hf.T5ForConditionalGeneration(hf.T5Config(decoder_start_token_id=0, **sizes, **TOKENS))
    data = [{**each, "labels": each["input_ids"][:6]} for each in sentences]
    options = training_options("t5", bf16=True, optim="adafactor", label_smoothing_factor=0.1)
    trainer = hf.Seq2SeqTrainer(
        model,
        hf.Seq2SeqTrainingArguments(predict_with_generate=True, **options),
        data_collator=hf.DataCollatorForSeq2Seq(tokenizer, model),
        train_dataset=data,
        processing_class=tokenizer,
    )
    train(trainer)
    model.generation_config.update(max_length=8, num_beams=2)
    made = trainer.predict(data[:4]).predictions
    assert made.shape == (4, 8)
    assert len(tokenizer.batch_decode(made)) == 4


def mixtures_of_experts():
    routing = {"num_experts_per_tok": 2, "output_router_logits": True}
    mixtral = make_model("mixtral", num_local_experts=4, **routing)
    train(make_trainer(mixtral.bfloat16(), "mixtral", bf16=True))
    qwen = make_model("qwen3_moe", num_experts=8, moe_intermediate_size=128, **routing)
    train(make_trainer(qwen, "qwen", bf16=True, activation_checkpointing=True))
    qwen.set_experts_implementation("eager")
    train(make_trainer(qwen, "qwen", bf16=True, activation_checkpointing=True))


def packed_sequences():
    collator = hf.DataCollatorWithFlattening()
    train(make_trainer(make_model("qwen3"), "packed", collator=collator, neftune_noise_alpha=5))


def masked_tokens():
    model = make_model("modernbert", hf.AutoModelForMaskedLM, cls_token_id=1, sep_token_id=2)
    collator = hf.DataCollatorForLanguageModeling(make_tokenizer(mask_token="<unk>"))
    trainer = make_trainer(model, "masked", collator=collator, bf16=True, tf32=True)
    train(trainer)
    assert trainer.evaluate()["eval_loss"] > 0


def images():
    model = hf.ViTForImageClassification(hf.ViTConfig(image_size=64, num_labels=5, **SIZES))
    data = [{"pixel_values": torch.randn(3, 64, 64), "labels": each % 5} for each in range(16)]
    train(make_trainer(model, "vit", data, hf.default_data_collator, bf16=True))


def speech():
    model = hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(conv_dim=[64] * 7, vocab_size=32, **SIZES))
    model.freeze_feature_encoder()
    data = [
        {"input_values": torch.randn(16000), "labels": torch.randint(1, 32, (10,))}
        for _ in range(16)
    ]
    train(make_trainer(model, "wav2vec2", data, hf.default_data_collator, fp16=True))


run(
    bfloat16_with_checkpoints,
    float16_classifier_keeps_its_best,
    encoder_decoder,
    mixtures_of_experts,
    packed_sequences,
    masked_tokens,
    images,
    speech,
)
