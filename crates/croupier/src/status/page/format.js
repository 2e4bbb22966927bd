// Figures as text.

/** @type {(numbers: number[]) => number} */
export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
/** @type {Format} */
const figure = (number) => String(number >= 100 ? Math.round(number) : Number(number.toPrecision(3)));
/** @type {Format} */
export const count = (number) => number.toLocaleString("en");
/** @type {(number: number, noun: string) => string} */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
/** @type {(state: string) => string} */
export const words = (state) => state.replaceAll("_", " ");
/** @type {(who: {tenant: string, user: string}) => string} */
export const userName = ({ tenant, user }) => (tenant ? `${tenant}/${user}` : user);

/** @type {Format} */
export function size(bytes) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${figure(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** @type {Format} */
export function time(seconds) {
  /** @type {[number, string][]} */
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"], [1e-3, "ms"], [1e-6, "µs"]];
  const [length, name] = units.find(([length]) => seconds >= length) ?? [Infinity, "s"];
  return `${figure(seconds / length)} ${name}`;
}
