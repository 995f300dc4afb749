# needs: command -v node && command -v perl
# only: shunt run
cat > t.js <<'J'
const fs = require("fs"), { pipeline } = require("stream/promises"), { execFileSync } = require("child_process");
(async () => {
  const file = await fs.promises.open("blocks", "w+");
  await Promise.all([...Array(200).keys()].map(i => file.write(Buffer.alloc(999, i), 0, 999, i * 999)));
  console.log((await file.stat()).size);
  await pipeline(fs.createReadStream("blocks"), fs.createWriteStream("streamed"));
  fs.copyFileSync("streamed", "copied");
  fs.appendFileSync("copied", "end");
  console.log(execFileSync("cksum", { stdio: [fs.openSync("copied"), "pipe", "inherit"] }).toString());
})();
J
node t.js > printed
perl -e 'open F, "+>", "perl"; print F "$_\n" for 1..5000; seek F, 10, 0; print scalar <F>; truncate F, 100; print -s F, "\n"'
perl -pi -e 's/1/one/' perl
