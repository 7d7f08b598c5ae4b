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

// A choice, as its action holds it and back.
PUF_INLINE puf_f32 as_action(const PufActor *actor, puf_i32 choice) {
    return actor->has_numbers ? puf_to_float(choice) : (puf_f32)choice;
}

PUF_INLINE puf_i32 as_choice(const PufActor *actor, puf_f32 action) {
    return actor->has_numbers ? puf_to_int(action) : (puf_i32)action;
}

static void softmax(const Distribution *d, int dim) {
    const int first = d->actor->firsts[dim], size = d->actor->sizes[dim];
    puf_f32 *logits = d->outputs + first, *probabilities = d->probabilities + first;
    for (int i = 0; d->actor->mask_bytes && i < size; i++) {
        logits[i] = puf_select(d->allowed[first + i], logits[i], puf_splat(MASKED_LOGIT));
    }
    puf_f32 largest = logits[0], total = {0};
    for (int i = 1; i < size; i++) largest = puf_max(largest, logits[i]);
    for (int i = 0; i < size; i++) {
        logits[i] -= largest;
        total += probabilities[i] = puf_where(~(logits[i] < NEGLIGIBLE_LOG), puf_exp(logits[i]));
    }
    const puf_f32 log_total = puf_log(total), share = 1 / total;
    for (int i = 0; i < size; i++) logits[i] -= log_total, probabilities[i] *= share;
}

// Takes the last possible action that starts at or below `uniform`, so that rounding can never
// pick a masked one.
static puf_i32 sample_categorical(const puf_f32 *probabilities, int size, puf_f32 uniform) {
    puf_i32 action = {0};
    puf_f32 below = {0};
    for (int i = 0; i < size; i++) {
        action =
            puf_select_int((probabilities[i] > 0) & (below <= uniform), puf_splat_int(i), action);
        below += probabilities[i];
    }
    return action;
}

static puf_i32 likeliest(const puf_f32 *log_probs, int size) {
    puf_i32 action = {0};
    puf_f32 best = log_probs[0];
    for (int i = 1; i < size; i++) {
        action = puf_select_int(log_probs[i] > best, puf_splat_int(i), action);
        best = puf_max(log_probs[i], best);
    }
    return action;
}

static puf_f32 sample_choice(const Distribution *d, int dim, const PufDraw *draw, puf_u32 rows) {
    const int first = d->actor->firsts[dim], size = d->actor->sizes[dim];
    if (draw->noise == PUF_GREEDY) return as_action(d->actor, likeliest(d->outputs + first, size));
    puf_f32 uniforms[2];
    draw_uniforms(*draw, rows, dim, uniforms);
    return as_action(d->actor, sample_categorical(d->probabilities + first, size, uniforms[0]));
}

static puf_f32 choice_log_probability(const Distribution *d, int dim, puf_f32 action) {
    const puf_f32 *log_probs = d->outputs + d->actor->firsts[dim];
    const puf_i32 choice = as_choice(d->actor, action);
    puf_f32 found = {0};
    for (int i = 0; i < d->actor->sizes[dim]; i++) found += puf_where(choice == i, log_probs[i]);
    return found;
}

static puf_f32 differentiate_choice(const Distribution *d, int dim, puf_f32 action,
                                    const Slopes *slopes) {
    const int first = d->actor->firsts[dim], end = first + d->actor->sizes[dim];
    const puf_i32 choice = as_choice(d->actor, action);
    puf_f32 entropy = {0};
    for (int i = first; i < end; i++) entropy -= d->probabilities[i] * d->outputs[i];
    for (int i = first; i < end; i++) {
        const puf_f32 shared = slopes->log_prob + slopes->entropy * (d->outputs[i] + entropy);
        const puf_f32 taken = puf_where(choice == i - first, slopes->log_prob);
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
    const int first = d->actor->firsts[dim], end = first + d->actor->sizes[dim];
    const puf_i32 target = as_choice(d->actor, teacher->target);
    const puf_f32 taught = choice_log_probability(d, dim, teacher->target);
    const puf_f32 weight = if_held(taught, teacher->weight);
    puf_f32 count = {0}, cost = {0};
    for (int i = first; i < end; i++)
        count += if_allowed(d, i, if_held(d->outputs[i], puf_splat(1)));
    const puf_f32 share = teacher->smoothing / puf_max(count, puf_splat(1));
    for (int i = first; i < end; i++) {
        const puf_f32 wanted = if_held(d->outputs[i], share) +
                               puf_where(target == i - first, puf_splat(1 - teacher->smoothing));
        cost -= if_allowed(d, i, wanted * d->outputs[i]);
        d->gradient[i] += if_allowed(d, i, weight * (d->probabilities[i] - wanted));
    }
    return if_held(taught, cost);
}

static const ActionKind CHOICE = {sample_choice, choice_log_probability, differentiate_choice,
                                  imitate_choice};

#endif
