"""Signals: filters, audio, radio and spectra."""

import math

import numpy as np

from ndfuse._bench.case import Array, Namespace, Suite

suite = Suite()


@suite.case(lambda data: [data.normal(data.size + 15), data.normal(15)], size=480_000)
def fir_filter(xp: Namespace, signal: Array, taps: Array) -> Array:
    length = signal.shape[0] - taps.shape[0] + 1
    filtered = xp.zeros(length, dtype=signal.dtype)
    for delay in range(taps.shape[0]):
        filtered += taps[delay] * signal[delay : delay + length]
    return filtered


@suite.case(lambda data: [data.normal(data.rows(5) + 4)], size=1_000_000)
def median_filter(xp: Namespace, signal: Array) -> Array:
    length = signal.shape[0] - 4
    windows = xp.stack([signal[start : start + length] for start in range(5)], axis=1)
    return xp.sort(windows, axis=1)[:, 2]


@suite.case(
    lambda data: [data.integers(2**16, data.rows(800) * 400, 2, dtype=np.int16)], size=5_292_000
)
def audio_levels(xp: Namespace, stereo: Array) -> Array:
    frames = (xp.astype(stereo, xp.float32) / 32768).mean(axis=1).reshape(-1, 400)
    decibels = 10 * xp.log10((frames**2).mean(axis=1) + 1e-10)
    return decibels, (frames[:, 1:] * frames[:, :-1] < 0).sum(axis=1)


@suite.case(lambda data: [data.uniform(0, 1, data.size), data.normal(257)], size=3_000_017)
def wavetable(xp: Namespace, phase: Array, table: Array) -> Array:
    position = phase * 256
    below = xp.clip(xp.floor(position), 0, 255)
    index, fraction = xp.astype(below, xp.int64), position - below
    left, right = xp.take(table, index, axis=0), xp.take(table, index + 1, axis=0)
    return left + fraction * (right - left)


@suite.case(
    lambda data: [data.integers(30_000, data.size, dtype=np.int16)],
    size=20_000_003,
    ties=0.01,
)
def companding(xp: Namespace, samples: Array) -> Array:
    x = (xp.astype(samples, xp.float32) - 15_000) / 15_000
    x = (x[1:] - 0.97 * x[:-1]) / 2
    return xp.astype(127.5 + 127 * xp.sign(x) * xp.log1p(255 * abs(x)) / math.log(256), xp.uint8)


@suite.case(
    lambda data: [data.normal(2, data.rows(513), 513), data.uniform(0, 0.1, 513, 40)],
    size=1_539_000,
)
def mel_features(xp: Namespace, spectrum: Array, filters: Array) -> Array:
    power = spectrum[0] ** 2 + spectrum[1] ** 2
    level = 10 * xp.log10(power @ filters + 1e-6)
    level = xp.maximum(level, xp.max(level) - 80)
    flatness = xp.exp(xp.log(power + 1e-6).mean(axis=1)) / power.mean(axis=1)
    return level - level.mean(axis=0), flatness


@suite.case(lambda data: [data.normal(2 * data.rows(2))], size=2_000_002)
def fm_demodulation(xp: Namespace, interleaved: Array) -> Array:
    real, imaginary = interleaved[::2], interleaved[1::2]
    cross = imaginary[1:] * real[:-1] - real[1:] * imaginary[:-1]
    return xp.arctan2(cross, real[1:] * real[:-1] + imaginary[1:] * imaginary[:-1])


@suite.case(
    lambda data: [data.normal(2, 16, data.rows(181)), data.uniform(-1, 1, 181, 1)],
    size=3_620_000,
)
def beamforming(xp: Namespace, signal: Array, sines: Array) -> Array:
    phase = math.pi * sines * xp.astype(xp.arange(16), xp.float32)
    cosine, sine = xp.cos(phase), xp.sin(phase)
    real, imag = cosine @ signal[0] + sine @ signal[1], cosine @ signal[1] - sine @ signal[0]
    return 10 * xp.log10((real**2 + imag**2).mean(axis=1))


@suite.case(lambda data: [data.normal(19, data.rows(19))], size=9_500_019)
def eeg_features(xp: Namespace, channels: Array) -> Array:
    x = channels - channels.mean(axis=0)
    first = x[:, 1:] - x[:, :-1]
    second = first[:, 1:] - first[:, :-1]
    activity, slope = xp.var(x, axis=1), xp.var(first, axis=1)
    mobility = xp.sqrt(slope / activity)
    return activity, mobility, xp.sqrt(xp.var(second, axis=1) / slope) / mobility


@suite.case(lambda data: [data.normal(data.size)], size=150_001, dtype=np.float64)
def autocorrelation(xp: Namespace, x: Array) -> Array:
    x = x - x.mean()
    return xp.stack([(x[:-lag] * x[lag:]).mean() for lag in range(1, 25)]) / xp.var(x)


@suite.case(
    lambda data: [
        data.uniform(0, 100, 701),
        data.normal(701),
        data.uniform(0.1, 9, data.rows(701)),
    ],
    size=701_000,
    dtype=np.float64,
)
def lomb_scargle(xp: Namespace, times: Array, flux: Array, frequencies: Array) -> Array:
    phase = xp.outer(frequencies, times)
    offset = xp.arctan2(xp.sin(2 * phase).sum(axis=1), xp.cos(2 * phase).sum(axis=1)) / 2
    cos, sin = xp.cos(phase - offset[:, None]), xp.sin(phase - offset[:, None])
    flux = flux - flux.mean()
    return ((cos @ flux) ** 2 / (cos**2).sum(axis=1) + (sin @ flux) ** 2 / (sin**2).sum(axis=1)) / 2
