"""Real vLLM and NIXL on the CPU, under the operator."""
