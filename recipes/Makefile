# Makes the built-in models. Run it as `make models DATA=folder`; docs/recipe.md explains each step.
# It runs in the folder WORK, and carries on from wherever it was stopped.
HERE := $(abspath $(dir $(lastword $(MAKEFILE_LIST))))
PYTHON ?= python3
# The inputs besides DATA: the trunks in these checkpoints, which stay frozen.
TRUNKS ?= $(HERE)/../sdk/models
OUT ?= $(HERE)/../sdk/models
# Settings for every training run, after the recipe's own.
SET ?=
# How many pictures measure SigLIP's tower, and how many names it gets; by default, all.
MEASURED ?= 400
NAMES ?=

MODELS := mobilenet shufflenet
SCENES := miniplaces houses grey-rooms grey-scenes messy-rooms roads webcams cctv-stills \
	cctv-clips deer parcels raccoons
train = $(PYTHON) -m edgecap train $(HERE)/$(1).toml --mode $(2) $(addprefix --set ,$(3) $(SET))

.PHONY: all
.SECONDARY:
all: $(MODELS:%=done/%-bundles) done/siglip-bundles

data:
	ln -s $(DATA) data

done:
	mkdir done

%.jsonl: $(HERE)/%.jsonl
	cp $< $@

done/boxes: | data done
	$(PYTHON) $(HERE)/label_objects.py data --out boxes
	touch $@

scenes: done/boxes
	$(PYTHON) $(HERE)/label_scenes.py $(SCENES:%=boxes/%.jsonl) --cache cache --out scenes

done/teacher: | data done
	$(call train,captioner,teacher)
	touch $@

done/mobilenet-objects: done/boxes | doorsteps.jsonl
	$(call train,objects,objects,out=runs/mobilenet objects.init=$(TRUNKS)/mobilenet/checkpoint)
	touch $@

# ShuffleNet's maps are the poorer, so its head has two rounds, and must be surer to speak.
done/shufflenet-first: done/boxes | doorsteps.jsonl
	$(call train,objects,objects,out=runs/first objects.init=$(TRUNKS)/shufflenet/checkpoint)
	touch $@

done/shufflenet-objects: done/shufflenet-first
	$(call train,objects,objects,out=runs/shufflenet objects.init=runs/first/objects/best seed=1 \
		objects.afresh=false objects.schedule.epochs=1 objects.schedule.steps_per_epoch=2800 \
		objects.schedule.learning_rate=3e-3 objects.false_alarms=0.02)
	touch $@

# Both trunks imitate the same features, so ShuffleNet's student starts from MobileNet's.
done/shufflenet-distill: done/mobilenet-distill
done/shufflenet-distill: START := student.init=runs/mobilenet/distill/best student.pruning_rate=0 \
	student.schedule.steps_per_epoch=700 student.schedule.learning_rate=7e-4
done/mobilenet-distill: START :=

# The teacher guides a student on the clips that it has seen; no more are embedded for it.
done/%-distill: done/%-objects done/teacher | scenes cameras.jsonl
	$(call train,captioner,distill,out=runs/$* embedding_minutes=0 \
		student.backbone=runs/$*/objects/best $(START))
	touch $@

done/%-reward: done/%-distill
	$(call train,captioner,reward,out=runs/$*)
	touch $@

done/shufflenet-bundles: FORMS := --tflite
done/mobilenet-bundles: FORMS := --calibration data/train.jsonl
done/%-bundles: done/%-reward
	$(PYTHON) $(HERE)/embed_model.py runs/$*/reward/best $(OUT)/$* $(FORMS)
	touch $@

done/siglip-tower: | data done
	$(PYTHON) $(HERE)/measure_tower.py data/train.jsonl data/unlabelled.jsonl --count $(MEASURED) \
		--out runs/siglip/tower
	touch $@

done/siglip-objects: done/siglip-tower done/boxes | doorsteps.jsonl
	$(call train,siglip,objects)
	touch $@

done/siglip-teacher: done/siglip-objects | scenes cameras.jsonl
	$(call train,siglip,teacher)
	touch $@

done/siglip-distill: done/siglip-teacher
	$(call train,siglip,distill)
	touch $@

done/siglip-reward: done/siglip-distill
	$(call train,siglip,reward)
	touch $@

done/siglip-bundles: done/siglip-reward $(HERE)/names.toml
	$(PYTHON) $(HERE)/make_lexicon.py runs/siglip/reward/best --cache cache \
		$(NAMES:%=--limit %) --out runs/siglip/named
	$(PYTHON) $(HERE)/embed_model.py runs/siglip/named $(OUT)/siglip
	touch $@
