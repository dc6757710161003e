<?php
// PHP loads each of these extensions with RTLD_DEEPBIND, and they trade blocks with it and with their libraries.
$database = new SQLite3(':memory:');
$database->exec('create table words (word text, power text)');
$database->createFunction('shout', fn (string $word): string => mb_strtoupper($word));
$insert = $database->prepare('insert into words values (?, ?)');
for ($n = 0; $n < 3000; $n++) {
    $insert->bindValue(1, mb_substr(str_repeat("größe $n ", 20), $n % 50));
    $insert->bindValue(2, gmp_strval(gmp_pow($n, 90)));
    $insert->execute();
}

$document = new DOMDocument();
$root = $document->appendChild($document->createElement('words'));
$rows = $database->query('select shout(word), power from words order by 1, 2');
while ($row = $rows->fetchArray(SQLITE3_NUM)) {
    $root->appendChild($document->createElement('word', $row[0]))->setAttribute('power', $row[1]);
}
$parsed = simplexml_load_string(iconv('UTF-16', 'UTF-8', iconv('UTF-8', 'UTF-16', $document->saveXML())));
echo count($parsed->word), ' ', hash('sha256', $parsed->asXML()), "\n";
