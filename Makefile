# Builds Hutch into build/, from where it runs. README.md lists the targets.

BUILD ?= build
PYTHON ?= /usr/bin/python3
JOBS ?= $(shell nproc)
VERSION := 0.1.0

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:
SILENT := $(findstring s,$(firstword -$(MAKEFLAGS)))
MAKEFLAGS += --no-builtin-rules --no-print-directory

# ---- Flags

CFLAGS ?= -O2 -g
# Warnings are errors with the compiler that CI uses. Another's new warning must not stop a user.
WERROR := $(if $(filter 12,$(shell $(CC) -dumpversion 2>/dev/null)),-Werror)
WARNINGS := -Wall -Wextra $(WERROR) -Wshadow -Wformat=2 -Wvla -Wundef -Wstrict-prototypes \
	-Wmissing-prototypes -Wimplicit-fallthrough -Wwrite-strings -Wpointer-arith \
	-Wno-format-truncation -Wno-unknown-warning-option
HARDENING := -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2 -fstack-protector-strong \
	-fstack-clash-protection -fcf-protection=branch -ftrivial-auto-var-init=zero -fPIE
LINK_HARDENING := -Wl,-z,relro,-z,now,-z,noexecstack,--gc-sections
LANGUAGE := -std=c17 -D_GNU_SOURCE -DHUTCH_VERSION='"$(VERSION)"' -pthread -Iinclude -Isrc -Iguest
ASAN := -O1 -g -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all
TSAN := -O1 -g -fsanitize=thread
COVERAGE := -O0 -fprofile-instr-generate -fcoverage-mapping

# Each program keeps only the libraries that it uses.
LIBS := -pthread -Wl,--as-needed -levent_core -ljson-c -lsqlite3 -lseccomp -lcap -lssl -lcrypto \
	-larchive -lz -lzstd -lxxhash -linih -lcares -lext2fs -lcom_err -lm
# The shared libarchive brings 14 libraries for formats other than tar, which slow every start.
CLI_LIBS = $(patsubst -larchive,-l:libarchive.a -lacl,$(LIBS))
# One VMM starts for each sandbox, and a static one starts sooner and has fewer private pages.
VMM_LIBS := -pthread -lseccomp -lcap
AGENT_LIBS := -pthread -larchive -lacl -lext2fs -lcom_err
# libevent refers to the resolver, which a static program cannot have and this one never calls.
INIT_LIBS := -levent_core $(foreach name,getaddrinfo getprotobynumber getservbyname,\
	-Xlinker --wrap=$(name) -Xlinker --defsym=__wrap_$(name)=abort)

# Debian 12 and Ubuntu 24.04 package llhttp as source; later releases have a library.
LLHTTP_SOURCES := $(if $(wildcard /usr/include/llhttp.h),,$(wildcard /usr/share/llhttp/*.c))
LANGUAGE += $(if $(LLHTTP_SOURCES),-isystem /usr/share/include/llhttp)
LIBS += $(if $(LLHTTP_SOURCES),,-lllhttp)

# ---- Objects. All but the main.c files go into one archive, from which programs and tests draw.

sources = $(sort $(shell find $(1) -name '$(2)' 2>/dev/null))
LIBRARY_SOURCES := $(filter-out %/main.c,$(call sources,src guest/agent,*.c))
TEST_SUPPORT := $(filter-out %_test.c,$(call sources,tests/unit,*.c))
step = @$(if $(SILENT),,printf '  %-6s %s\n' $(1) $@;) mkdir -p $(@D)

# $(call flavour,NAME,COMPILER,FLAGS,EXTRA SOURCES) defines $(BUILD)/NAME/libhutch.a.
define flavour
$(BUILD)/$(1)/%.o: %.c Makefile
	$$(call step,CC); $(2) $(LANGUAGE) -Itests/unit $(WARNINGS) $(3) $$(CPPFLAGS) -MMD -MP -c $$< -o $$@
$(BUILD)/$(1)/llhttp/%.o: /usr/share/llhttp/%.c Makefile
	$$(call step,CC); $(2) $(LANGUAGE) -w $(3) -c $$< -o $$@
$(BUILD)/$(1)/libhutch.a: $(patsubst %.c,$(BUILD)/$(1)/%.o,$(LIBRARY_SOURCES) $(4)) \
		$(LLHTTP_SOURCES:/usr/share/%.c=$(BUILD)/$(1)/%.o)
	$$(call step,AR); rm -f $$@; $(AR) qcsT $$@ $$^
endef
$(eval $(call flavour,release,$(CC),$(HARDENING) -ffunction-sections -fdata-sections $(CFLAGS)))
$(eval $(call flavour,asan,$(CC),$(ASAN),$(TEST_SUPPORT)))
$(eval $(call flavour,tsan,$(CC),$(TSAN),$(TEST_SUPPORT)))
$(eval $(call flavour,fuzz,clang,$(ASAN) -fsanitize=fuzzer-no-link -Wno-unknown-warning-option,$(TEST_SUPPORT)))
$(eval $(call flavour,coverage,clang,$(COVERAGE),$(TEST_SUPPORT)))
-include $(call sources,$(BUILD),*.d)

# ThreadSanitizer takes clone() for a fork even when memory is shared, and then ignores the caller's
# locks. It does not watch glibc's other name for it.
$(BUILD)/tsan/src/jail/spawn.o $(BUILD)/tsan/src/broker/registry/skopeo.o: \
	override CPPFLAGS += -Dclone=__clone

# ---- Programs

# $(call program,PATH,FOLDER OF main.c,LINK FLAGS)
define program
PROGRAMS += $(if $(wildcard $(2)/main.c),$(BUILD)/$(1))
$(BUILD)/$(1): $(BUILD)/release/$(2)/main.o $(BUILD)/release/libhutch.a
	$$(call step,LINK); $(CC) $(LDFLAGS) $$(LINK_HARDENING) $$^ $(3) -o $$@
endef
$(eval $(call program,bin/hutch,src/cli,-pie $$(CLI_LIBS)))
$(eval $(call program,bin/hutchd,src/daemon,-pie $$(LIBS)))
$(eval $(call program,libexec/hutch/hutch-vmm,src/vmm,-static-pie $$(VMM_LIBS)))
$(eval $(call program,libexec/hutch/hutch-gateway,src/gateway,-pie $$(LIBS)))
$(eval $(call program,libexec/hutch/hutch-e2b,src/e2b,-pie $$(LIBS)))
$(eval $(call program,libexec/hutch/hutch-import,src/image,-pie $$(LIBS)))
$(eval $(call program,libexec/hutch/hutch-export,src/export,-pie $$(LIBS)))
$(eval $(call program,libexec/hutch/hutch-agent,guest/agent,-static-pie -s $$(AGENT_LIBS)))
$(eval $(call program,libexec/hutch/hutch-emulator-init,src/emulator/init,-static-pie -s $$(INIT_LIBS)))

-include guest/guest.mk

.PHONY: all missing-packages programs demo
# The guest comes first, so that its downloads overlap the compiling.
all: missing-packages guest programs

missing-packages:
	@scripts/setup.sh --mention build

# From an archive, the linker would silently take whichever came first of two equal names.
programs: $(PROGRAMS)
	@! nm -g --defined-only $(BUILD)/release/libhutch.a | awk 'NF == 3 && seen[$$3]++ { print $$3 }' | \
		sed 's/$$/ is defined twice/' | grep .

demo:
	@scripts/setup.sh build
	@echo "Building Hutch, and its guests' kernel and image. The first time takes some minutes."
	@$(MAKE) --silent -j$(JOBS) all
	@scripts/demo.sh $(BUILD)/bin/hutch

# ---- Tests

UNIT_TESTS := $(patsubst %.c,$(BUILD)/asan/%,$(call sources,tests/unit,*_test.c))
# The agent has a thread for each connection. The daemon and the broker hand work to a pool of them.
THREAD_TESTS := $(patsubst %.c,$(BUILD)/tsan/%,$(sort $(call sources,tests/unit,*_threads_test.c) \
	$(call sources,$(addprefix tests/unit/,agent broker daemon),*_test.c) tests/unit/base/fiber_test.c))
FUZZERS := $(patsubst %.c,$(BUILD)/fuzz/%,$(call sources,tests/fuzz,*_fuzz.c))
FUZZ_SECONDS ?= 5
# Older sanitizers crash at start where vm.mmap_rnd_bits is over 28. A container may forbid this.
FIXED_LAYOUT = $(shell setarch -R true 2>/dev/null && echo setarch -R)
PYTEST := HUTCH_BUILD=$(abspath $(BUILD)) $(PYTHON) -m pytest tests/system

$(BUILD)/asan/%_test: $(BUILD)/asan/%_test.o $(BUILD)/asan/libhutch.a
	$(call step,LINK); $(CC) $(ASAN) $^ $(LIBS) -lcmocka -o $@
$(BUILD)/tsan/%_test: $(BUILD)/tsan/%_test.o $(BUILD)/tsan/libhutch.a
	$(call step,LINK); $(CC) $(TSAN) $^ $(LIBS) -lcmocka -o $@
$(BUILD)/fuzz/%_fuzz: $(BUILD)/fuzz/%_fuzz.o $(BUILD)/fuzz/libhutch.a
	$(call step,LINK); clang $(ASAN) -fsanitize=fuzzer $^ $(LIBS) -lcmocka -o $@
$(BUILD)/coverage/%_fuzz: $(BUILD)/coverage/%_fuzz.o $(BUILD)/coverage/libhutch.a
	$(call step,LINK); clang $(COVERAGE) -fsanitize=fuzzer $^ $(LIBS) -lcmocka -o $@

.PHONY: test test-unit test-system test-long test-fresh soak fuzz fuzz-coverage reach lint tidy format clean
test:
	@scripts/setup.sh build test
	@$(MAKE) -j$(JOBS) all guest-testsuite bench-programs $(UNIT_TESTS) $(THREAD_TESTS)
	@$(MAKE) test-unit test-system

test-unit: programs
	@$(MAKE) -j$(JOBS) --output-sync=target --keep-going $(UNIT_TESTS:=.run) $(THREAD_TESTS:=.run)

%_test.run: %_test
	@HUTCH_BUILD=$(BUILD) $(FIXED_LAYOUT) $<

# An emulated host has one CPU, so two workers with a daemon each use a small machine fully.
test-system: all guest-testsuite
	$(PYTEST) -m 'not long' --numprocesses 2 --dist loadfile $(PYTEST_FLAGS)

test-long:
	@scripts/setup.sh build test
	@$(MAKE) -j$(JOBS) all guest-testsuite
	$(PYTEST) -m long $(PYTEST_FLAGS)

# SOAK_SECONDS and SOAK_CLIENTS, in the environment or on the command line, change its size.
soak:
	@scripts/setup.sh build test
	@$(MAKE) -j$(JOBS) all
	$(PYTEST)/soak.py --capture=no $(PYTEST_FLAGS)

# FRESH_RELEASE, FRESH_USER and FRESH_TARGETS say where, as whom and what; see the script.
test-fresh:
	@scripts/setup.sh build
	@tests/fresh-root.sh

fuzz:
	@scripts/setup.sh build lint
	@$(MAKE) -j$(JOBS) $(FUZZERS)
	@$(FIXED_LAYOUT) scripts/fuzz.sh $(FUZZ_SECONDS) $(FUZZERS)

fuzz-coverage:
	@scripts/setup.sh build lint
	@$(MAKE) -j$(JOBS) $(FUZZERS:$(BUILD)/fuzz/%=$(BUILD)/coverage/%)
	@scripts/fuzz-coverage.sh $(BUILD)

reach: programs
	@$(PYTHON) scripts/reach.py $(BUILD)

include tests/bench/bench.mk
include tests/integrations/integrations.mk
include scripts/package/package.mk

lint:
	@scripts/setup.sh build test lint
	@C_FLAGS="$(subst ",\",$(subst ',,$(LANGUAGE))) -Itests/unit" scripts/lint.sh

tidy:
	@clang-tidy --quiet $(FILES) -- $(LANGUAGE) -Itests/unit

format:
	@clang-format -i $(call sources,src include guest tests,*.[ch])

clean:
	rm -rf $(BUILD)
