"""Generates with several architectures, caches and strategies, and runs pipelines."""

import torch
import transformers as hf
from cases import run
from language import TOKENS, VOCABULARY, make_model, make_tokenizer, texts

NEW = 6
tokenizer = make_tokenizer(padding_side="left")
prompts = tokenizer(texts(3), padding=True, return_tensors="pt").to("cuda")


def ready(model):
    return model.to("cuda", torch.bfloat16).eval()


def generate(model, inputs=prompts, **options):
    made = model.generate(**inputs, min_new_tokens=NEW, max_new_tokens=NEW, **options)
    rows, length = inputs["input_ids"].shape
    assert made.is_cuda
    assert made.shape == (rows, length + NEW)
    assert torch.equal(made[:, :length], inputs["input_ids"])
    assert len(tokenizer.batch_decode(made)) == rows
    return made


def decoders():
    generate(ready(make_model("gpt2")))
    generate(ready(make_model("qwen3")))
    generate(ready(make_model("gemma3_text", head_dim=64, sliding_window=8)))
    generate(ready(make_model("phi3")))


def state_space_model():
    generate(ready(make_model("mamba")))


def mixtures_of_experts():
    generate(ready(make_model("mixtral", num_local_experts=4)))
    generate(ready(make_model("gpt_oss", num_local_experts=8, sliding_window=8)))
    experts = {"n_routed_experts": 16, "n_group": 4, "topk_group": 2, "num_experts_per_tok": 2}
    sizes = {"moe_intermediate_size": 128, "first_k_dense_replace": 1, "num_key_value_heads": 4}
    generate(ready(make_model("deepseek_v3", **experts, **sizes)))


def strategies():
    model = ready(make_model())
    generate(model, do_sample=True, temperature=0.7, top_k=40, top_p=0.9, min_p=0.05)
    generate(model, repetition_penalty=1.2, no_repeat_ngram_size=2, bad_words_ids=[[7], [8, 9]])
    generate(model, num_beams=3, length_penalty=0.8)


def own_cache():
    model = ready(make_model())
    cache = hf.DynamicCache(config=model.config)
    made = generate(model, cache=cache)
    assert cache.get_seq_length() == made.shape[1] - 1
    assert cache.layers[0].keys.is_cuda


def compiled_static_cache():
    generate(ready(make_model(num_hidden_layers=1)), cache_implementation="static")


def offloaded_cache():
    generate(ready(make_model()), cache_implementation="offloaded")


def encoder_decoders():
    sizes = {"d_model": 256, "encoder_layers": 2, "decoder_layers": 2}
    sizes |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4}
    lengths = {"min_new_tokens": NEW, "max_new_tokens": NEW}
    bart = ready(hf.BartForConditionalGeneration(hf.BartConfig(**sizes, **TOKENS)))
    assert bart.generate(**prompts, num_beams=2, **lengths).shape == (3, 1 + NEW)
    config = hf.WhisperConfig(
        decoder_start_token_id=1, begin_suppress_tokens=None, **sizes, **TOKENS
    )
    whisper = ready(hf.WhisperForConditionalGeneration(config))
    sound = torch.randn(2, 80, 3000, device="cuda", dtype=torch.bfloat16)
    assert whisper.generate(sound, **lengths).shape == (2, NEW)


def offloaded_layers():
    make_model().save_pretrained("llama")
    places = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.layers.0"], 0)
    places |= dict.fromkeys(["model.layers.1", "model.norm", "lm_head"], "cpu")
    generate(hf.AutoModelForCausalLM.from_pretrained("llama", device_map=places))


def pipelines():
    writer = hf.pipeline("text-generation", make_model(), tokenizer=tokenizer, device=0)
    (answer,) = writer([{"role": "user", "content": "w1 w2 w3"}], max_new_tokens=NEW)
    assert answer["generated_text"][-1]["role"] == "assistant"
    model = make_model("bert", hf.AutoModelForSequenceClassification)
    classifier = hf.pipeline("text-classification", model, tokenizer=tokenizer, device=0)
    labels = [each["label"] for each in classifier(texts(4), batch_size=2)]
    assert len(labels) == 4
    assert set(labels) <= {"LABEL_0", "LABEL_1"}


def scores():
    model = ready(make_model())
    options = {"return_dict_in_generate": True, "output_scores": True, "do_sample": True}
    made = model.generate(**prompts, min_new_tokens=NEW, max_new_tokens=NEW, **options)
    assert made.scores[0].shape == (3, VOCABULARY)
    each = model.compute_transition_scores(made.sequences, made.scores, normalize_logits=True)
    assert each.shape == (3, NEW)


run(
    decoders,
    state_space_model,
    mixtures_of_experts,
    strategies,
    own_cache,
    compiled_static_cache,
    offloaded_cache,
    encoder_decoders,
    offloaded_layers,
    pipelines,
    scores,
)
