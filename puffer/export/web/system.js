// The system calls that an env may make, as WASI has them. It has no files and no variables.

const SUCCESS = 0, BAD_FILE = 8, NOT_SUPPORTED = 52;

// `memory` gives the module's, once there is one.
function systemCalls(memory) {
  const data = () => new DataView(memory().buffer);
  const noStrings = (count, bytes) => (data().setUint32(count, 0), data().setUint32(bytes, 0), SUCCESS);
  const calls = {
    environ_sizes_get: noStrings,
    args_sizes_get: noStrings,
    environ_get: () => SUCCESS,
    args_get: () => SUCCESS,
    fd_prestat_get: () => BAD_FILE,
    clock_time_get(clock, precision, time) {
      const milliseconds = clock ? performance.now() : Date.now();
      data().setBigUint64(time, BigInt(Math.round(milliseconds * 1e6)), true);
      return SUCCESS;
    },
    random_get(bytes, size) {
      crypto.getRandomValues(new Uint8Array(memory().buffer, bytes, size));
      return SUCCESS;
    },
    fd_write(file, pieces, count, written) { // what it prints is dropped
      let size = 0;
      for (let piece = 0; piece < count; piece++) size += data().getUint32(pieces + 8 * piece + 4, true);
      data().setUint32(written, size, true);
      return SUCCESS;
    },
    proc_exit(status) {
      throw new Error(`the env exited with status ${status}`);
    },
  };
  return new Proxy(calls, { get: (known, name) => known[name] ?? (() => NOT_SUPPORTED) });
}
