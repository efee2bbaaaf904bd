// Paths are from the top of the checkout, where "npm run check" runs ESLint, so that the example's page is linted too.
import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import globals from "globals";

export default defineConfig(
  { ignores: ["examples/chat/page/stitch-fetch.js"] },
  {
    files: ["**/*.{js,jsx,mjs}"],
    extends: [js.configs.recommended],
    languageOptions: { globals: globals.browser, parserOptions: { ecmaFeatures: { jsx: true } } },
  },
  { files: ["interop/web/{node,browser}/*.js", "**/*.mjs"], languageOptions: { globals: globals.node } },
);
