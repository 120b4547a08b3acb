# Rewrites models/*.tflite into build/. Settings come from circle-rewrite.toml.
CIRCLE_REWRITE ?= circle-rewrite
MODELS := $(patsubst models/%,build/%,$(wildcard models/*.tflite))

all: $(MODELS)

build/%.tflite: models/%.tflite circle-rewrite.toml
	$(CIRCLE_REWRITE) optimize $< -o $@

.PHONY: all
