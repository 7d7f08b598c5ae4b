// Gives the env that is included next its draws from the file `draws`: a byte for the value, and
// one for the bound that it must ask for. Seeding the env goes back to the start of the file.
#include <puffer/env.h>
#include <stdio.h>

static int recorded_draw(PufRng *rng, int bound) {
    enum { MARK = 0x64726177 };  // of a stream that holds a position in the file
    if (rng->words[0] != MARK) *rng = (PufRng){{MARK, 0}};
    FILE *file = fopen("draws", "rb");
    if (!file) return 0;
    fseek(file, 2 * (long)rng->words[1]++, SEEK_SET);
    const int value = fgetc(file), recorded_bound = fgetc(file);
    fclose(file);
    return bound == recorded_bound ? value : 0;
}

#define puf_rng_below recorded_draw
