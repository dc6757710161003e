/* x86's own instructions for vectors, whose sixth lane lies past the end of a block. `off` has that lane masked. */
#include <immintrin.h>

#include "plain.h"

static volatile __m256i lanes;

static __m256i mask(int count) { return _mm256_cmpgt_epi32(_mm256_set1_epi32(unknown(count)), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)); }

static int *numbers(void) { return opaque(calloc(5, sizeof(int))); }

static void load_of(int count) { lanes = _mm256_maskload_epi32(numbers(), mask(count)); }

static void store_of(int count) { _mm256_maskstore_ps((float *)numbers(), mask(count), _mm256_set1_ps(1)); }

static void gather_of(int count) {
    __m256i indices = _mm256_setr_epi32(-4, -3, -2, -1, 0, 1, 2, 3);
    lanes = (__m256i)_mm256_mask_i32gather_ps(_mm256_set1_ps(0), (float *)numbers() + 4, indices, (__m256)mask(count), 4);
}

static void load(void) { load_of(6); }
static void store(void) { store_of(6); }
static void gather(void) { gather_of(6); }

static void off(void) {
    load_of(5);
    store_of(5);
    gather_of(5);
}

MAIN(CASE(load), CASE(store), CASE(gather), CASE(off))
