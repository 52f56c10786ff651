-- sqlite3 erp.db < erp.sql
PRAGMA page_size = 512;
CREATE TABLE order_changes (id INTEGER PRIMARY KEY, order_no INTEGER, status TEXT, changed_at TEXT);
INSERT INTO order_changes (order_no, status, changed_at) VALUES
    (5101, 'I', '2024-03-05 10:00:00'),
    (5103, 'X', '2024-03-05 16:45:00'),
    (5102, 'I', '2024-03-08 09:00:00');
