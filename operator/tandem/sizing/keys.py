"""The names that families give to one and the same number."""

LAYERS = ("num_hidden_layers", "n_layer", "num_layers", "n_layers", "decoder_layers")
HIDDEN = ("hidden_size", "n_embd", "n_embed", "d_model")
HEADS = ("num_attention_heads", "n_head", "n_heads", "decoder_attention_heads")
KV_HEADS = ("num_key_value_heads", "num_kv_heads", "multi_query_group_num", "num_attention_groups", "kv_n_heads")
VOCABULARY = ("vocab_size", "padded_vocab_size")
CONTEXT = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "max_target_positions")
TIED = ("tie_word_embeddings", "tie_embedding")
WIDTH = ("block_ff_dim", "intermediate_size", "ffn_hidden_size", "ffn_dim", "n_inner", "decoder_ffn_dim")
EXPERTS = ("n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts")
ACTIVE_EXPERTS = (
    "num_experts_per_tok",
    "num_experts_per_token",
    "experts_per_token",
    "top_k_experts",
    "moe_topk",
    "moe_top_k",
    "moe_k",
)
EXPERT_WIDTH = ("moe_intermediate_size", "expert_hidden_dim", "expert_ffn_hidden_size")
SHARED_EXPERTS = ("n_shared_experts", "num_shared_experts", "moe_num_shared_experts", "num_shared_expert")
MTP_LAYERS = ("num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_modules", "num_mtp_layers")

SYNONYMS = (
    LAYERS,
    HIDDEN,
    HEADS,
    KV_HEADS,
    VOCABULARY,
    CONTEXT,
    TIED,
    WIDTH,
    EXPERTS,
    ACTIVE_EXPERTS,
    EXPERT_WIDTH,
    SHARED_EXPERTS,
    MTP_LAYERS,
)
