# `make bench`; docs/performance.md describes it.

BENCH_OBJECTS := $(patsubst %.c,$(BUILD)/release/%.o,$(call sources,tests/bench,*.c))

$(BUILD)/bench/driver: $(BENCH_OBJECTS) $(BUILD)/release/libhutch.a
	$(call step,LINK); $(CC) $(LDFLAGS) $(LINK_HARDENING) $^ -pie $(LIBS) -o $@
$(BUILD)/bench/guest: tests/bench/driver/guest.S
	$(call step,LINK); $(CC) -nostdlib -static -no-pie -Wl,--build-id=none $< -o $@

.PHONY: bench bench-programs
bench-programs: $(BUILD)/bench/driver $(BUILD)/bench/guest

bench:
	@scripts/setup.sh bench
	@$(MAKE) -j$(JOBS) all bench-programs
	@HUTCH_BUILD=$(abspath $(BUILD)) PYTHONPATH=tests/system $(PYTHON) tests/bench/main.py $(BENCH_FLAGS)
