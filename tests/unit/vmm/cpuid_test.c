#include "testing.h"

#include <asm/kvm_para.h>
#include <cpuid.h>
#include <string.h>

#include "vmm/kvm/cpuid.h"

#define EXTENDED 0x80000000U

static struct cpuid_table host, saved;

static struct kvm_cpuid_entry2 *find(struct cpuid_table *table, uint32_t leaf, uint32_t subleaf)
{
    for (size_t i = 0; i < table->count; i++)
        if (table->entries[i].function == leaf && table->entries[i].index == subleaf)
            return &table->entries[i];
    return NULL;
}

static void add_full_leaf(uint32_t leaf, uint32_t subleaf)
{
    host.entries[host.count++] =
        (struct kvm_cpuid_entry2){leaf, subleaf, 0, ~0U, ~0U, ~0U, ~0U, {0}};
}

/* Both tables become what is left of an Intel CPU that has every bit of every leaf set. */
static int filter_a_cpu_with_everything(void **state)
{
    (void)state;
    host.count = 0;
    for (uint32_t i = 0; i < 0x28; i++) {
        add_full_leaf(i, 0);
        add_full_leaf(EXTENDED + i, 0);
        add_full_leaf(7, i + 1);
        add_full_leaf(0xd, i + 1);
    }
    add_full_leaf(KVM_CPUID_FEATURES, 0);
    find(&host, 0, 0)->ebx = signature_INTEL_ebx;
    find(&host, 0, 0)->ecx = signature_INTEL_ecx;
    find(&host, 0, 0)->edx = signature_INTEL_edx;
    cpuid_filter(&host);
    saved = host;
    return 0;
}

static void virtualisation_counters_and_large_state_are_hidden(void **state)
{
    enum {
        VMX = 1 << 5,
        PDCM = 1 << 15,
        SVM = 1 << 2,
        PERFCTR_CORE = 1 << 23,
        LA57 = 1 << 16,
        AMX = 1 << 22 | 1 << 24 | 1 << 25,
    };

    (void)state;
    assert_int_equal(find(&host, 1, 0)->ecx & (VMX | PDCM), 0);
    assert_int_equal(find(&host, EXTENDED + 1, 0)->ecx & (SVM | PERFCTR_CORE), 0);
    assert_int_equal(find(&host, 7, 0)->ebx & (bit_RTM | bit_HLE | bit_SGX), 0);
    assert_int_equal(find(&host, 7, 0)->ecx & (LA57 | bit_SHSTK | bit_WAITPKG), 0);
    assert_int_equal(find(&host, 7, 0)->edx & AMX, 0);
    assert_int_equal(find(&host, 0xd, 0)->eax, 0xe7);
    assert_int_equal(find(&host, EXTENDED + 8, 0)->eax >> 8, 48);
    assert_null(find(&host, 0xa, 0));             /* Intel's PMU */
    assert_null(find(&host, 0xd, 18));            /* AMX's tiles */
    assert_null(find(&host, EXTENDED + 0xa, 0));  /* SVM's features */
    assert_null(find(&host, EXTENDED + 0x22, 0)); /* AMD's PMU */
}

static void what_programs_use_is_kept(void **state)
{
    const uint32_t basic = bit_SSE4_2 | bit_AES | bit_AVX | bit_XSAVE | bit_FMA | bit_CMPXCHG16B;
    const uint32_t later = bit_AVX2 | bit_BMI2 | bit_AVX512F | bit_AVX512VL | bit_SHA;

    (void)state;
    assert_int_equal(find(&host, 1, 0)->ecx & basic, basic);
    assert_int_equal(find(&host, 7, 0)->ebx & later, later);
    assert_true(find(&host, EXTENDED + 1, 0)->edx & bit_LM);
    assert_true(cpuid_has_invariant_tsc(&host));
}

static void a_guest_from_a_lesser_cpu_keeps_its_features_and_learns_the_hosts_facts(void **state)
{
    struct error err;

    (void)state;
    find(&saved, 7, 0)->ebx &= ~bit_AVX512F;
    find(&saved, 1, 0)->eax = 0x306c3;
    assert_ok(cpuid_narrow(&host, &saved, &err), &err);
    assert_int_equal(find(&host, 7, 0)->ebx, find(&saved, 7, 0)->ebx);
    assert_int_equal(find(&host, 1, 0)->eax, ~0U);
}

static void assert_incompatible(const char *reason)
{
    struct error err;

    assert_int_equal(cpuid_narrow(&host, &saved, &err), -1);
    assert_error(&err, ERROR_INCOMPATIBLE, reason);
}

static void another_vendor_is_named(void **state)
{
    (void)state;
    find(&saved, 0, 0)->ebx = signature_AMD_ebx;
    find(&saved, 0, 0)->ecx = signature_AMD_ecx;
    find(&saved, 0, 0)->edx = signature_AMD_edx;
    assert_incompatible("from AuthenticAMD, and this one is from GenuineIntel");
}

static void a_feature_that_the_host_lacks_is_named(void **state)
{
    (void)state;
    find(&host, 7, 0)->ebx &= ~bit_AVX2;
    assert_incompatible("leaf 0x7.0, EBX bit 5");
}

static void another_xsave_layout_is_refused(void **state)
{
    (void)state;
    find(&saved, 0xd, 5)->ebx = 832;
    assert_incompatible("XSAVE part 5");
}

static void no_saved_table_can_add_a_bit_or_a_leaf(void **state)
{
    const struct cpuid_table original = host;
    struct error err;

    (void)state;
    for (int round = 0; round < 2000; round++) {
        host = saved = original;
        ((uint32_t *)
             saved.entries)[test_random_below(saved.count * sizeof(saved.entries[0]) / 4)] ^=
            1U << test_random_below(32);
        cpuid_narrow(&host, &saved, &err);
        assert_int_equal(host.count, original.count);
        for (size_t i = 0; i < host.count * sizeof(host.entries[0]); i++)
            assert_int_equal(((uint8_t *)host.entries)[i] & ~((uint8_t *)original.entries)[i], 0);
    }
}

static void a_model_gives_the_same_features_on_every_host_that_has_them(void **state)
{
    struct error err;

    (void)state;
    find(&host, 7, 0)->ebx &= ~(bit_AVX512F | bit_SHA);
    find(&host, 7, 0)->edx = 0; /* the controls on speculation */
    find(&host, 0xd, 0)->eax = 7;
    find(&host, EXTENDED + 7, 0)->edx = 0;

    struct cpuid_table lesser = host;
    assert_int_equal(cpuid_narrow(&lesser, &saved, &err), -1);
    assert_ok(cpuid_apply_model(&saved, VMM_CPU_V3, &err), &err);
    lesser = host;
    assert_ok(cpuid_narrow(&lesser, &saved, &err), &err);
    assert_ok(cpuid_apply_model(&host, VMM_CPU_V3, &err), &err);
    assert_memory_equal(&host, &saved, sizeof(host));

    assert_int_equal(cpuid_apply_model(&lesser, VMM_CPU_V4, &err), -1);
    assert_error(&err, ERROR_INCOMPATIBLE, "\"cpu_model\" in the config is too high");
}

static void each_model_has_its_level_of_the_abi_and_not_the_next(void **state)
{
    const uint32_t v2 =
        bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_CMPXCHG16B;
    const uint32_t v3 = bit_AVX | bit_FMA | bit_F16C | bit_MOVBE | bit_XSAVE;
    const uint32_t more_v3 = bit_AVX2 | bit_BMI | bit_BMI2;
    const uint32_t v4 = bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
    const uint32_t components[] = {[VMM_CPU_V2] = 0, [VMM_CPU_V3] = 7, [VMM_CPU_V4] = 0xe7};
    struct error err;

    (void)state;
    for (enum vmm_cpu_model model = VMM_CPU_V2; model <= VMM_CPU_V4; model++) {
        host = saved;
        assert_ok(cpuid_apply_model(&host, model, &err), &err);
        assert_int_equal(find(&host, 1, 0)->ecx & (v2 | v3), v2 | (model >= VMM_CPU_V3 ? v3 : 0));
        assert_int_equal(find(&host, 7, 0)->ebx & (more_v3 | v4),
                         (model >= VMM_CPU_V3 ? more_v3 : 0) | (model >= VMM_CPU_V4 ? v4 : 0));
        assert_int_equal(cpuid_xsave_components(&host), components[model]);
    }
}

static void every_leaf_tells_of_the_same_topology(void **state)
{
    enum {
        INDEX = 4,
        COUNT = 5,
        ID_BITS = 3
    };

    (void)state;
    cpuid_add_topology(&host, INDEX, COUNT);
    assert_int_equal(find(&host, 1, 0)->ebx >> 16, INDEX << 8 | 1 << ID_BITS);
    assert_int_equal(find(&host, 4, 0)->eax >> 26, (1 << ID_BITS) - 1);
    assert_int_equal(find(&host, 0xb, 0)->eax, 0);
    assert_int_equal(find(&host, 0xb, 1)->eax, ID_BITS);
    assert_int_equal(find(&host, 0xb, 1)->ebx, COUNT);
    assert_int_equal(find(&host, 0xb, 1)->edx, INDEX);
    assert_int_equal(find(&host, EXTENDED + 8, 0)->ecx, ID_BITS << 12 | (COUNT - 1));
    assert_true(find(&host, 0, 0)->eax < 0x1f); /* which would override leaf 0xb */
}

#define TEST(name) cmocka_unit_test_setup(name, filter_a_cpu_with_everything)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(virtualisation_counters_and_large_state_are_hidden),
        TEST(what_programs_use_is_kept),
        TEST(a_guest_from_a_lesser_cpu_keeps_its_features_and_learns_the_hosts_facts),
        TEST(another_vendor_is_named),
        TEST(a_feature_that_the_host_lacks_is_named),
        TEST(another_xsave_layout_is_refused),
        TEST(no_saved_table_can_add_a_bit_or_a_leaf),
        TEST(a_model_gives_the_same_features_on_every_host_that_has_them),
        TEST(each_model_has_its_level_of_the_abi_and_not_the_next),
        TEST(every_leaf_tells_of_the_same_topology),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
