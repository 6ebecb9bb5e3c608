// Types into the server's page on a narrow screen: `node try_served_model.mjs CHROMIUM URL < request.json`.
// The request has the fields to type, and the selector of what to report. With `picture`, a screenshot is saved too.
import { readFileSync } from "node:fs";
import { chromium } from "playwright-core";

const [executablePath, address] = process.argv.slice(2);
const { typed, selector, picture, width = 340 } = JSON.parse(readFileSync(0, "utf8"));
// Chromium's sandbox does not start as root, which is how containers run.
const args = ["--disable-gpu", "--disable-quic"];
const browser = await chromium.launch({ executablePath, args, chromiumSandbox: process.geteuid() !== 0 });
const page = await browser.newPage({ viewport: { width, height: 300 } });
const [requests, errors] = [[], []];
page.on("request", (request) => requests.push(request.url()));
page.on("pageerror", (error) => errors.push(error.message));
await page.goto(address);

for (const [name, text] of Object.entries(typed)) await page.fill(`textarea[name=${name}]`, [text].flat().join("\n"));
await page.waitForSelector("#raw:not([hidden])");
const report = {
  shown: await page.locator(`#result ${selector}`).allTextContents(),
  saysCut: await page.locator("#cut").isVisible(),
  hasTypedElements: (await page.locator("img, .passage b").count()) > 0,
  scrollsSideways: await page.evaluate(() => document.documentElement.scrollWidth > innerWidth),
};
if (picture) await page.screenshot({ path: picture, fullPage: true });
await page.goto(`${address}docs`);
await page.getByText("POST /predict").waitFor();
await page.goto(address);
await page.waitForSelector("#raw:not([hidden])");
report.keepsText = (await page.locator("textarea").first().inputValue()) === Object.values(typed)[0];

await page.route("**/predict", (route) => route.abort());
await page.locator("textarea").first().pressSequentially("x");
await page.getByText("cannot be reached").waitFor();
report.showsOldAnswer = (await page.locator("#result > *, #raw:visible, #cut:visible").count()) > 0;
await browser.close();
console.log(JSON.stringify({ ...report, requests, errors }));
