import { createRequire } from "node:module";

// Packages are installed in the test cache, not beside this file.
const require = createRequire(`${process.env.MCPLANE_TEST_CACHE}/node/`);

export default [
  require("@eslint/js").configs.recommended,
  { files: ["**/*.mjs"], languageOptions: { globals: require("globals").node } },
  { files: ["**/*.js"], languageOptions: { globals: require("globals").browser } },
];
