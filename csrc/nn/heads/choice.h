// A choice: the softmax of its logits, over those that its mask allows.
#ifndef PUFFER_NN_HEADS_CHOICE_H
#define PUFFER_NN_HEADS_CHOICE_H

#include "kind.h"

#define MASKED_LOGIT (-1e9f)  // finite, so that a row with every action masked is uniform
#define NEGLIGIBLE_LOG (-80.f)

// x where the output is not masked, else 0.
PUF_INLINE puf_f32 if_allowed(const Distribution *d, int output, puf_f32 x) {
    return d->actor->mask_bytes ? puf_where(d->allowed[output], x) : x;
}

// The output whose logit lies at a place.
PUF_INLINE puf_i32 entry_at(const Distribution *d, int place) {
    return d->is_listed ? d->entries[place] : puf_splat_int(place);
}

PUF_INLINE puf_i32 entry_of(const Distribution *d, int dim, puf_f32 action) {
    return d->actor->firsts[dim] + (d->actor->has_numbers ? puf_to_int(action) : (puf_i32)action);
}

static void softmax(const Distribution *d, int dim) {
    const int first = d->actor->firsts[dim], size = d->sizes[dim];
    puf_f32 *logits = d->outputs + first, *probabilities = d->probabilities + first;
    puf_f32 largest = puf_splat(-INFINITY), total = {0};
    for (int i = 0; i < size; i++) {
        if (d->actor->mask_bytes)
            logits[i] = puf_select(d->allowed[first + i], logits[i], puf_splat(MASKED_LOGIT));
        largest = puf_max(largest, logits[i]);
    }
    for (int i = 0; i < size; i++) {
        logits[i] -= largest;
        total += probabilities[i] = puf_where(~(logits[i] < NEGLIGIBLE_LOG), puf_exp(logits[i]));
    }
    const puf_f32 log_total = puf_log(total), share = 1 / total;
    for (int i = 0; i < size; i++) logits[i] -= log_total, probabilities[i] *= share;
}

// Takes the last possible entry that starts at or below `uniform`, so that rounding can never
// pick a masked one.
static puf_i32 drawn_entry(const Distribution *d, int first, int end, puf_f32 uniform) {
    puf_i32 entry = entry_at(d, first);
    puf_f32 below = {0};
    for (int i = first; i < end; i++) {
        entry =
            puf_select_int((d->probabilities[i] > 0) & (below <= uniform), entry_at(d, i), entry);
        below += d->probabilities[i];
    }
    return entry;
}

static puf_i32 likeliest_entry(const Distribution *d, int first, int end) {
    puf_i32 entry = entry_at(d, first);
    puf_f32 best = d->outputs[first];
    for (int i = first + 1; i < end; i++) {
        entry = puf_select_int(d->outputs[i] > best, entry_at(d, i), entry);
        best = puf_max(d->outputs[i], best);
    }
    return entry;
}

static puf_f32 sample_choice(const Distribution *d, int dim, const PufDraw *draw, puf_u32 rows) {
    const int first = d->actor->firsts[dim], end = first + d->sizes[dim];
    puf_f32 uniforms[2];
    draw_uniforms(*draw, rows, dim, uniforms);
    const puf_i32 entry = draw->noise == PUF_GREEDY ? likeliest_entry(d, first, end)
                                                    : drawn_entry(d, first, end, uniforms[0]);
    return d->actor->has_numbers ? puf_to_float(entry - first) : (puf_f32)(entry - first);
}

static puf_f32 choice_log_probability(const Distribution *d, int dim, puf_f32 action) {
    const int first = d->actor->firsts[dim], end = first + d->sizes[dim];
    const puf_i32 entry = entry_of(d, dim, action);
    puf_f32 found = puf_splat(MASKED_LOGIT);
    for (int i = first; i < end; i++)
        found = puf_select(entry == entry_at(d, i), d->outputs[i], found);
    return found;
}

static puf_f32 differentiate_choice(const Distribution *d, int dim, puf_f32 action,
                                    const Slopes *slopes) {
    const int first = d->actor->firsts[dim], end = first + d->sizes[dim];
    const puf_i32 entry = entry_of(d, dim, action);
    puf_f32 entropy = {0};
    for (int i = first; i < end; i++) entropy -= d->probabilities[i] * d->outputs[i];
    for (int i = first; i < end; i++) {
        const puf_f32 shared = slopes->log_prob + slopes->entropy * (d->outputs[i] + entropy);
        const puf_f32 taken = puf_where(entry == entry_at(d, i), slopes->log_prob);
        d->gradient[i] += if_allowed(d, i, taken - d->probabilities[i] * shared);
    }
    return entropy;
}

// x where that is not the log-probability of a pick's empty slot, else 0.
PUF_INLINE puf_f32 if_held(puf_f32 log_prob, puf_f32 x) {
    return puf_where(~(log_prob < PUF_EMPTY_LOGIT / 2), x);
}

// No weights could pick an empty slot, so nothing is learned from a teacher that does.
static puf_f32 imitate_choice(const Distribution *d, int dim, const Teacher *teacher) {
    const int first = d->actor->firsts[dim], end = first + d->sizes[dim];
    const puf_i32 target = entry_of(d, dim, teacher->target);
    const puf_f32 taught = choice_log_probability(d, dim, teacher->target);
    const puf_f32 weight = if_held(taught, teacher->weight);
    puf_f32 count = {0}, cost = {0};
    for (int i = first; i < end; i++)
        count += if_allowed(d, i, if_held(d->outputs[i], puf_splat(1)));
    const puf_f32 share = teacher->smoothing / puf_max(count, puf_splat(1));
    for (int i = first; i < end; i++) {
        const puf_f32 wanted =
            if_held(d->outputs[i], share) +
            puf_where(target == entry_at(d, i), puf_splat(1 - teacher->smoothing));
        cost -= if_allowed(d, i, wanted * d->outputs[i]);
        d->gradient[i] += if_allowed(d, i, weight * (d->probabilities[i] - wanted));
    }
    return if_held(taught, cost);
}

static const ActionKind CHOICE = {sample_choice, choice_log_probability, differentiate_choice,
                                  imitate_choice};

#endif
