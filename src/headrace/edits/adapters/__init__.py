"""Low-rank adapters, after Hu et al., "LoRA: Low-Rank Adaptation of Large Language Models"."""
