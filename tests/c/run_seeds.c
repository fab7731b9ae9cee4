/* Runs the fuzz target without libFuzzer, the same way every time: run_seeds MUTATIONS FILE...
 *
 * Each file runs as it is, with each allocation failing in turn, and cut short at every byte. Then
 * come the mutations, and a few inputs that are too large to keep as files.
 */
#include "fuzz_logs.c"

enum { MAX_INPUT_SIZE = 1 << 13 };

typedef struct {
    uint8_t bytes[MAX_INPUT_SIZE];
    size_t size;
} input;

static size_t fail_each_allocation(const input *it) {
    size_t allocations = run(it->bytes, it->size, 0, 0);
    for (size_t failure = 1; failure <= allocations; failure++) {
        run(it->bytes, it->size, failure, failure);
        CHECK(memory.has_failed);
        run(it->bytes, it->size, failure, SIZE_MAX);
    }
    return allocations;
}

static void insert(input *it, size_t at, const uint8_t *bytes, size_t size) {
    if (it->size + size > MAX_INPUT_SIZE) return;
    memmove(it->bytes + at + size, it->bytes + at, it->size - at);
    memcpy(it->bytes + at, bytes, size);
    it->size += size;
}

static void mutate(input *it, const input *other) {
    static const char marks[] = "\"\\{}[],: \n0123456789-.eu@";
    size_t at = 1 + below(it->size - 1), from = below(other->size), size = 1 + below(40);
    switch (below(5)) {
    case 0: it->bytes[at] = (uint8_t)below(256); break;
    case 1: it->bytes[at] = (uint8_t)marks[below(sizeof marks - 1)]; break;
    case 2: insert(it, at, (const uint8_t *)&marks[below(sizeof marks - 1)], 1); break;
    case 3: insert(it, at, other->bytes + from, size > other->size - from ? 1 : size); break;
    default:
        if (at + size >= it->size) break;
        memmove(it->bytes + at, it->bytes + at + size, it->size - at - size);
        it->size -= size;
    }
}

/* Enough events to fill several slabs, and to grow every array. */
static void run_long_script(char kind) {
    static uint8_t script[40000];
    for (size_t i = 0; i < sizeof script; i++) script[i] = (uint8_t)below(256);
    script[0] = (uint8_t)kind, script[4] = '\n';
    run(script, sizeof script, 0, 0);
}

/* The kind of a line whose last value has `count` of `opening`, and then as many of `closing`. */
static int kind_of_line(const char *start, const char *opening, const char *middle,
                        const char *closing, size_t count) {
    char *text = NEW(char, 64 + count * (strlen(opening) + strlen(closing))), *out = text;
    out = lc_put(out, start, strlen(start));
    for (size_t i = 0; i < count; i++)
        for (const char *it = opening; *it;) *out++ = *it++;
    out = lc_put(out, middle, strlen(middle));
    for (size_t i = 0; *closing && i < count; i++) *out++ = *closing;
    *out++ = '}';
    lc_log_scan scan = {0};
    CHECK(scan_block(&scan, block_of(text, (size_t)(out - text))));
    int kind = scan.lines[0].kind;
    lc_log_scan_free(&scan);
    return kind;
}

static void check_limits(void) {
    set_paths(FLAT);
    for (int over = 0; over < 2; over++) {
        int kind = over ? LC_LINE_UNUSUAL : LC_LINE_OBJECT;
        CHECK(kind_of_line("{\"a\":", "[", "", "]", LC_MAX_NESTING - 1 + over) == kind);
        CHECK(kind_of_line("{\"a\":", "{\"a\":", "1", "}", LC_MAX_NESTING - 1 + over) == kind);
        CHECK(kind_of_line("{\"a\":", "1", "", "", LC_MAX_PLAIN_DIGITS + over) == kind);
        CHECK(kind_of_line("{\"\\t", "a", "\":1", "", LC_MAX_ESCAPED_KEY - 2 + over) == kind);
        CHECK(kind_of_line("{\"a\":\"", "a", "\"", "", LC_MAX_LINE_SIZE - 8 + over) == kind);
    }
    CHECK(kind_of_line("{\"a\":", "[", "", "]", 1000000) == LC_LINE_UNUSUAL);
}

int main(int count, char **arguments) {
    CHECK(count > 2);
    size_t mutations = strtoul(arguments[1], NULL, 10), files = (size_t)count - 2, failures = 0;
    input *seeds = calloc(files, sizeof *seeds);
    CHECK(seeds);
    for (size_t i = 0; i < files; i++) {
        FILE *file = fopen(arguments[i + 2], "rb");
        CHECK(file && (seeds[i].size = fread(seeds[i].bytes, 1, MAX_INPUT_SIZE, file)) > 1);
        fclose(file);
        failures += fail_each_allocation(&seeds[i]);
        for (size_t size = 0; size < seeds[i].size; size++) run(seeds[i].bytes, size, 0, 0);
    }
    for (size_t i = 0; i < mutations; i++) {
        random_state = lc_mix(0, i);
        input it = seeds[i % files];
        uint8_t settings[] = {(uint8_t)(' ' + below(95)), (uint8_t)(' ' + below(95))};
        for (size_t changes = below(6); changes--;) mutate(&it, &seeds[below(files)]);
        insert(&it, 1, settings, sizeof settings);
        LLVMFuzzerTestOneInput(it.bytes, it.size);
    }
    check_limits();
    run_long_script('s'), run_long_script('w');
    printf("ok: %zu seeds, %zu failed allocations, %zu mutations\n", files, failures, mutations);
    free(seeds);
    return 0;
}
