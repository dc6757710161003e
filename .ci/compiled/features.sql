-- The parts of SQLite that move or free memory under a running statement, with a cache that is too small.
pragma cache_size = 20;
pragma foreign_keys = on;
create table kind(id integer primary key, name text unique);
create table item(id integer primary key, kind references kind on delete cascade, body, size as (length(body)));
create table log(what);
create trigger gone after delete on item begin insert into log values (old.size); end;

with recursive s(i) as (select 1 union all select i + 1 from s where i < 200) insert into kind select i, hex(i * i) from s;
with recursive s(i) as (select 1 union all select i + 1 from s where i < 30000)
insert into item(kind, body) select 1 + i % 200, json_object('n', i, 'text', printf('%.*c', i * 37 % 5000, 'z')) from s;
create index by_number on item(body ->> 'n');

savepoint before;
delete from kind where id % 3 = 0;
select count(*), sum(what) from log;
rollback to before;
release before;

insert into kind values (7, 'seven') on conflict(id) do update set name = excluded.name || name;
update item set body = json_set(body, '$.text', null) where id % 5 = 0;
alter table item rename column body to document;
delete from kind where id > 150;
vacuum;
analyze;

select name, sum(size), rank() over (order by sum(size) desc) from item join kind on kind.id = kind group by 1 order by 3, 1 limit 5;
select count(*), sum(length(value)) from item, json_each(document) where document ->> 'n' between 1000 and 9000;
select max(total) from (select sum(size) over (order by id rows 50 preceding) total from item);
select count(*) from (select size from item except select what from log);
pragma integrity_check;
drop table item;
